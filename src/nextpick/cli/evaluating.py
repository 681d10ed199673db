"""Commands that write a report."""

from nextpick.options import commands
from nextpick.options.evaluating import CompareOptions, EvaluateOptions
from nextpick.options.fitting import RecommenderOptions
from nextpick.runtime.progress import logger


def evaluate(options: commands.Evaluate) -> None:
    """Backtest on windows that no choice has seen, and write a report to show."""
    from nextpick import Recommender
    from nextpick.compiling import compiling_ahead
    from nextpick.evaluation.report import check_folder

    check_folder(options.out)
    # The first is judged, and the others are scored beside it.
    recipes = [*options.preset, *options.recipe]
    given = options.given(RecommenderOptions) | {"preset": None, "recipe": None}
    given["preset" if options.preset else "recipe"] = next(iter(recipes), None)
    recommender = Recommender(options.task, **given)
    with compiling_ahead(options.memory is None):
        report = recommender.evaluate(
            options.logs,
            options.items,
            options.users,
            forget=options.forget,
            beside=recipes[1:],
            **options.given(EvaluateOptions),
        )
    logger.info("Wrote %s", report.save(options.out))
    print(report)


def compare(options: commands.Compare) -> None:
    """Compare any files of lists on one truth, or read the outcome of a holdout, and write a report to show."""
    from nextpick.evaluation import list_comparison
    from nextpick.evaluation.report import check_folder

    check_folder(options.out)
    given = options.given(CompareOptions)
    report = list_comparison.compare(options.lists, options.truth, options.metric, users=options.for_, **given)
    logger.info("Wrote %s", report.save(options.out))
    print(report)
