"""Use the product in every way, and write the kernels' argument types to the file given, or to the package's own."""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from every_signal import SETTINGS, installed, recipe_of
from numba.core.dispatcher import Dispatcher
from shops import SHOPS, K, baskets, front_pages, holdings, purchases, sessions, stocked

from nextpick import Recommender
from nextpick.evaluation.scoring import score
from nextpick.kernels.signatures import FILE, STAGES, spelt
from nextpick.recipes import load_recipe
from nextpick.serve.watcher import ModelSource, Watcher

calls = []
compile_kernel = Dispatcher.compile


def noting(kernel, signature):
    function = kernel.py_func
    call = [f"{function.__module__}:{function.__name__}", list(map(spelt, signature))]
    if kernel.stats.cache_path is not None and call not in calls:
        calls.append(call)
    return compile_kernel(kernel, signature)


def fit(shop, preset):
    return shop.fit(load_recipe(preset, shop.task))


def use(model, shop):
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        journal = f"{folder}/journal" if model.model.pipeline.runs(model.model.data.schema) else None
        watcher = Watcher(ModelSource(model=folder, journal=journal))
        watcher.refresh(watcher.stamps())
        assert not watcher.refused, watcher.refused
        model = Recommender.load(folder)
    lists = model.recommend(history=shop.events.head(20), explain=True, max_per={"shelf": 2})
    score(lists, shop.events, "map@3", targets=shop.options.get("targets"))
    model.rank(shop.events.select("user", "item").head(20))
    model.audience(shop.items["item"][:2], k=3)
    model.audience(where="weight<3", k=3)
    model.update(forget=shop.events["user"][:1])


def every_fit():
    fit(sessions(), "fast")


def default_preset():
    for shop in (purchases(), sessions()):
        fit(shop, "balanced").recommend(explain=True)


def the_rest():
    for name in ("session", "basket-without-calendar", "adoption", "cart"):
        shop = SHOPS[name]()
        use(fit(shop, "balanced"), shop)
    use(fit(stocked(), "balanced"), stocked())
    for shop in (sessions(), front_pages()):
        use(shop.fit(load_recipe("balanced", shop.task), live=True), shop)
    baskets().fit(metric="f1").recommend()
    sessions().fit(load_recipe({"extends": "fast", "signals": {"covisit": {"compact": True}}}, "session"))
    model = fit(baskets(), "balanced")
    for relation in (None, "alike", "together", "next"):
        model.similar(by=relation)
    for kind in filter(installed, SETTINGS):
        shop = holdings() if kind == "holdings" else stocked()
        shop.fit(recipe_of(kind)).recommend(explain=True)
    Recommender("purchase", k=K, preset="fast").evaluate(purchases().events, folds=1)


if __name__ == "__main__":
    Dispatcher.compile = noting
    stages = []
    for stage, work in zip(STAGES, (every_fit, default_preset, the_rest), strict=True):
        known = len(calls)
        work()
        stages.append(f'"{stage}": [\n' + ",\n".join(map(json.dumps, calls[known:])) + "\n]")
    Path(sys.argv[1] if sys.argv[1:] else FILE).write_text("{\n" + ",\n".join(stages) + "\n}\n")
