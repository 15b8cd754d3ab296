"""Real training jobs have the same results and threads in warm workers as on stock Ray."""

import tempfile
from contextlib import ExitStack

import pytest

from tests.support.server import Server
from tests.support.waiting import until
from tests.support.workers import THREAD_COUNTS, WARM_OR_COLD

JOBS = """
import hashlib, logging, os
import raylab_ext as raylab

def digest(array):
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]

def table():
    from sklearn.datasets import make_classification
    return make_classification(2000, 12, random_state=int(os.getenv("RANK", 0)))

def scikit_learn_job():
    from sklearn.cluster import KMeans
    from sklearn.ensemble import HistGradientBoostingClassifier
    rows, labels = table()
    model = HistGradientBoostingClassifier(max_iter=3, random_state=0).fit(rows, labels)
    clusters = KMeans(3, n_init=1, random_state=0).fit_predict(rows)
    return digest(model.predict_proba(rows)), digest(clusters)

def xgboost_job():
    import lightgbm, xgboost
    rows, labels = table()
    models = (
        xgboost.XGBClassifier(n_estimators=3, subsample=0.8, random_state=0),
        lightgbm.LGBMClassifier(n_estimators=3, deterministic=True, force_row_wise=True),
    )
    return [digest(model.fit(rows, labels).predict_proba(rows)) for model in models]

def lightning_job():
    import lightning, torch
    from lightning.pytorch.utilities import rank_zero_only

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 1)

        def training_step(self, batch):
            return (self.layer(batch[0]) - batch[0].sum(1, keepdim=True)).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), lr=0.1)

    is_rank_zero = rank_zero_only(lambda: True, default=False)()
    lightning.seed_everything(0, verbose=False)
    rows = torch.utils.data.TensorDataset(torch.randn(64, 8))
    trainer = lightning.Trainer(
        accelerator="cpu", devices=int(os.getenv("WORLD_SIZE", 1)), max_epochs=1, barebones=True
    )
    trainer.fit(model := Model(), torch.utils.data.DataLoader(rows, 8, shuffle=True))
    return is_rank_zero, trainer.global_step, digest(model.layer.weight.detach().numpy())

def transformers_job():
    import random
    random.seed(0)
    import torch, transformers
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments
    drawn = random.random()
    transformers.set_seed(0)
    config = BertConfig(
        vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2,
        intermediate_size=32,
    )
    rows = [{"input_ids": torch.randint(50, (8,)), "labels": n % 2} for n in range(16)]
    options = TrainingArguments(
        f"{here}/output", num_train_epochs=1, per_device_train_batch_size=4, use_cpu=True,
        save_strategy="no", report_to=[], disable_tqdm=True,
    )
    result = Trainer(BertForSequenceClassification(config), options, train_dataset=rows).train()
    return drawn, result.global_step, result.training_loss

def work(jobs):
    results = {job.__name__: job() for job in jobs}
    return {"results": results, "threads": thread_counts(), "warm": are_preloaded()}

def are_preloaded():
    names = "torch._dynamo", "sklearn", "lightgbm", "xgboost", "transformers.modeling_utils"
    return {preloaded(name) for name in names}

def as_task(jobs):
    return [run(work, jobs, num_cpus=2)]

def as_trial(jobs):
    from ray import tune
    trainable = tune.with_resources(lambda _: {"all": [work(jobs)]}, {"cpu": 2})
    config = tune.RunConfig(storage_path=f"{here}/runs", verbose=0)
    return tune.Tuner(trainable, run_config=config).fit()[0].metrics["all"]

def as_ranks(jobs):
    return ray.get(raylab.distributed(cpus=2)(work).remote(jobs))

def as_train_workers(jobs):
    import pathlib, pickle
    from ray import train
    from ray.train.torch import TorchTrainer
    files = [pathlib.Path(here, f"rank-{rank}") for rank in range(2)]

    def loop():
        files[train.get_context().get_world_rank()].write_bytes(pickle.dumps(work(jobs)))

    scaling = train.ScalingConfig(num_workers=2)
    config = train.RunConfig(storage_path=f"{here}/runs")
    TorchTrainer(loop, scaling_config=scaling, run_config=config).fit()
    return [pickle.loads(file.read_bytes()) for file in files]

here = os.getcwd()
ray.init(num_cpus=4, include_dashboard=False, log_to_driver=False)
"""
NAMES = ["transformers_job", "lightning_job", "scikit_learn_job", "xgboost_job"]
OTHER_WAYS = ["as_trial", "as_ranks", "as_train_workers"]


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    """One on stock Ray, and one on RayLab whose workers have all the libraries preloaded."""
    with ExitStack() as stack:
        found = []
        for is_served in (False, True):
            # An empty directory keeps a `ray start` on this machine from being found.
            directory = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
            env = {"RAY_TMPDIR": directory, "HF_HUB_OFFLINE": "1"}
            config = {"RayLab": {"serve_ray_init": is_served}}
            server = Server(tmp_path_factory.mktemp("server"), config=config, env=env)
            kernel = stack.enter_context(stack.enter_context(server).kernel())
            kernel.run(WARM_OR_COLD + THREAD_COUNTS + JOBS)
            stack.callback(kernel.run, "ray.shutdown()")
            found.append(kernel)
        found[1].run("def later():\n    import transformers.modeling_utils")
        until(lambda: found[1].value("run(are_preloaded)") == {True})
        yield found


@pytest.mark.parametrize("way", ["as_task", *OTHER_WAYS])
@pytest.mark.parametrize("jobs", [", ".join(NAMES), *NAMES])
@pytest.mark.soak
@pytest.mark.slow
def test_results_and_thread_counts_are_those_of_stock_ray(kernels, jobs, way):
    theirs, ours = (kernel.value(f"{way}([{jobs}])") for kernel in kernels)
    assert [worker.pop("warm") for worker in theirs] == [{False}] * len(theirs)
    assert [worker.pop("warm") for worker in ours] == [{True}] * len(ours)
    for our, their in zip(ours, theirs, strict=True):
        assert our["results"] == their["results"]
        assert our["threads"] == their["threads"]
    assert ours[-1]["threads"]["scikit-learn"] == 2 // len(ours)
    if len(ours) > 1 and "lightning_job" in jobs:
        assert [rank["results"]["lightning_job"][0] for rank in ours] == [True, False]


@pytest.mark.soak
@pytest.mark.slow
def test_an_actor_that_sets_its_cache_before_importing_transformers(kernels):
    kernels[1].run("""
@ray.remote(num_cpus=0)
class Model:
    def load(self, variables):
        was_warm = preloaded("transformers")
        os.environ.update(variables)
        from huggingface_hub import constants
        from transformers import BertModel
        return was_warm, constants.HF_HOME

model = Model.options(runtime_env={"env_vars": {"NEW": "worker"}}).remote()
""")
    assert kernels[1].value("ray.get(model.load.remote({'HF_HOME': '/models'}))") == (
        True,
        "/models",
    )
