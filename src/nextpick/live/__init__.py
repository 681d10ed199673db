"""Events as they happen: the journal that keeps them, and how a model follows it and folds it in."""
