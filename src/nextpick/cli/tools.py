"""Commands that need no model of the user's."""

from pathlib import Path

from nextpick.cli.outputs import write_rows
from nextpick.errors import InputError
from nextpick.options import commands
from nextpick.options.fitting import RecommenderOptions
from nextpick.options.reading import ReadOptions
from nextpick.runtime.store_urls import is_store_url


def demo(options: commands.Demo) -> None:
    """Fit a year of real grocery purchases, and show the scores and a few customers' lists."""
    from nextpick.compiling import compiling_ahead
    from nextpick.demo import report_demo, run_demo

    with compiling_ahead():
        print(run_demo(options.preset) if options.report is None else report_demo(Path(options.report), options.preset))


def score(options: commands.Score) -> None:
    """Score any recommendation file against what really happened."""
    from nextpick.evaluation import scoring
    from nextpick.io.stores.downloads import local_path
    from nextpick.kaggle import COMPETITIONS

    metric = options.metric
    scorer = COMPETITIONS[metric].score if metric in COMPETITIONS else None
    if scorer is None:
        reading = options.part(ReadOptions)
        result = scoring.score(
            options.recs, options.truth, metric, options.k, options.targets, options.for_, reading, options.items
        )
    elif options.k is None and not options.targets and options.for_ is None:
        with local_path(options.recs) as submission, local_path(options.truth) as labels:
            result = scorer(submission, labels)
    else:
        raise InputError(f"--metric {metric} follows the competition's rules, so it takes no -k, --targets or --for.")
    print(f"{result.metric} {result.value:.6f} over {result.users:,} users")
    for event, value in result.per_event.items():
        print(f"  {event} {value:.6f}")


def blend(options: commands.Blend) -> None:
    """Merge several recommendation files into one."""
    from nextpick.evaluation import blending
    from nextpick.io.writing import check_destination

    check_destination(options.out)
    reading = options.part(ReadOptions)
    blended = blending.blend(options.recs, options.weights, options.by, options.k, reading)
    write_rows([blended], options.out)


def kaggle(options: commands.Kaggle) -> None:
    """Train on a Kaggle competition's own files, and write its submission."""
    from nextpick.kaggle import submit

    print(submit(options.competition, options.folder, options.out, **options.given(RecommenderOptions)))


def recipe(options: commands.Recipe) -> None:
    """List the recipes, or print one to edit and pass to --recipe."""
    from nextpick.model.model import stored_recipe
    from nextpick.recipes import load_recipe, recipe_names, recipe_text
    from nextpick.recipes.writing import as_toml
    from nextpick.runtime.plugins import import_plugins

    name = options.name
    if name is not None:
        import_plugins(options.plugin)
        is_model = name not in recipe_names() and (is_store_url(name) or Path(name).expanduser().is_dir())
        print(as_toml(stored_recipe(name)) if is_model else recipe_text(name), end="")
        return
    width = max(map(len, recipe_names()))
    for recipe_name in recipe_names():
        description = load_recipe(recipe_name, "purchase").description
        print(f"{recipe_name:{width}}  {description}")
