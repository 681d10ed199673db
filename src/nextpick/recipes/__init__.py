"""Recipes: typed TOML that names the parts of a model. The presets are recipes too."""

from nextpick.recipes.loading import PRESETS, load_recipe, recipe_names, recipe_text
from nextpick.recipes.recipe import MAX_FOLDS, Planning, Recipe, Training

__all__ = ["MAX_FOLDS", "PRESETS", "Planning", "Recipe", "Training", "load_recipe", "recipe_names", "recipe_text"]
