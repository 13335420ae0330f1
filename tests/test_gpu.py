"""What differs on a GPU. test_recipes.py also trains and runs every recipe there."""

import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from ase.build import bulk
from ase.io import write
from conftest import waters

import alxas
from alxas.models import gpu, threads
from alxas.models.direct import training as direct_training
from alxas.models.paper.stack import Stack
from alxas.models.paper.training import _Training
from alxas.models.scattering.from_curves import inputs_of, mesh_of
from alxas.physics.absorption import xanes
from alxas.physics.inputs import Cluster
from alxas.structures.clusters import cluster_around

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(scope="module")
def sites():
    return [label.site for label in alxas.shipped_labels("test", "O")]


@pytest.fixture
def leave_free():
    """Lets this process take only so many more bytes of the GPU."""

    def limit(size):
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + size) / torch.cuda.mem_get_info()[1])

    yield limit
    torch.cuda.set_per_process_memory_fraction(1.0)


def assert_agree(found, expected):
    assert (np.abs(found.mu - expected.mu) < 0.1 * expected.sigma).all()
    np.testing.assert_allclose(found.sigma, expected.sigma, rtol=0.1)


@pytest.mark.parametrize("count", [1, 200])
def test_a_full_gpu_is_named_as_the_cause(sites, count, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    model = alxas.load_model("direct", "O", "cpu")
    model.device = torch.device("cuda")
    monkeypatch.setattr(threads, "free_memory", lambda _: 2**30)
    monkeypatch.setattr(model, "_predict", fail)
    with pytest.raises(alxas.AlxasError, match=r"too little free memory.*--device cpu"):
        model.predict(sites[:1] * count)


@pytest.mark.parametrize(
    ("count", "option", "device"), [(1, [], "cpu"), (1, ["--device=cuda"], "cuda"), (11, [], None)]
)
def test_predict_starts_no_gpu_for_a_few_sites(cli, monkeypatch, count, option, device):
    asked = []
    monkeypatch.setattr("alxas.models.model.choose_device", lambda name: asked.append(name) or torch.device("cpu"))
    write("water.xyz", [site.atoms for site in waters(count, 0.01)])
    cli("predict", "water.xyz", "--absorber", "O", "--model", "direct", *option)
    assert asked == [device]


@pytest.mark.parametrize(("free", "size"), [(0, 1), (2**28, 16), (2**32, 256), (2**40, 2048)])
def test_a_gpus_share_follows_its_free_memory(free, size, monkeypatch):
    monkeypatch.setattr(threads, "free_memory", lambda _: free)
    assert threads.shares(4096, 32, torch.device("cuda")) == [slice(row, row + size) for row in range(0, 4096, size)]


def test_replayed_steps_look_at_no_values_and_take_nothing_from_the_host(sites, monkeypatch):
    """Tensors on the `meta` device have no values, and do not mix with others."""
    meta = torch.device("meta")
    model = alxas.load_model("direct", "O", "cpu")
    model.networks = [network.to(meta) for network in model.networks]
    assert model._with_spread(model.batch(sites[:3]).to(meta))[0].shape == (3, len(model.energy))

    monkeypatch.setattr("alxas.models.optimisers.adamw", lambda *_, **__: None)  # it has no form for that device
    data = [torch.empty(rows, columns, device=meta) for rows in (20, 5) for columns in (7, 9)]
    training = _Training(Stack([[4, 5], [6]], 7, 9, 6).to(meta), data)
    training.step(torch.empty(2, 10, dtype=torch.long, device=meta), torch.empty(2, device=meta))
    training.keep(training.losses()[0] > 0)

    batch = model.batch(sites[:3]).to(meta)
    spectra, rate = torch.empty(3, len(model.energy), device=meta), torch.empty((), device=meta)
    direct_training._Training(model.networks[0], model.settings).step(batch.numbers, batch.vectors, spectra, rate)


@needs_gpu
@pytest.mark.parametrize("recipe", ["scattering", "direct"])
def test_a_small_gpu_gives_the_cpus_results_in_more_pieces(sites, recipe, leave_free):
    on_cpu, on_gpu = (alxas.load_model(recipe, "O", name) for name in ("cpu", "cuda"))
    on_gpu.predict(sites[:1])
    leave_free(1e9)
    assert_agree(on_gpu.predict(sites * 3)[: len(sites)], on_cpu.predict(sites))


@needs_gpu
def test_a_gpu_with_no_room_says_so(sites, leave_free):
    model = alxas.load_model("scattering", "O", "cuda")
    leave_free(0)
    with pytest.raises(alxas.AlxasError, match="too little free memory"):
        model.predict(sites[:40])


@needs_gpu
def test_replayed_predictions_follow_the_sites_and_the_training(sites, tmp_path):
    model = alxas.load_model("direct", "O", "cuda")
    groups = [sites[row : row + 1 + row % 20] for row in range(100)]
    for _ in range(2):
        alxas.save_model(model, tmp_path)
        on_cpu = alxas.load_model(tmp_path, "O", "cpu")
        with ThreadPoolExecutor(3) as pool:
            for found, group in zip(pool.map(model.predict, groups), groups, strict=True):
                assert_agree(found, on_cpu.predict(group))
        assert_agree(copy.deepcopy(model).predict(groups[0]), on_cpu.predict(groups[0]))
        model.fit(alxas.shipped_labels(absorber="O")[:100], np.random.default_rng(0))


@needs_gpu
@pytest.mark.parametrize(
    ("recipe", "settings"),
    [("paper", {"members": 4, "epochs": 6, "layers": (2, 4), "batch_size": 60}), ("direct", {"steps": 12})],
)
def test_replayed_training_is_plain_training(sites, recipe, settings, monkeypatch):
    def trained():
        model = alxas.new_model(recipe, "O", settings, "cuda")
        model.fit(alxas.shipped_labels(absorber="O")[:200], np.random.default_rng(0))
        return model.member_spectra(sites)

    replayed = trained()
    monkeypatch.setattr(gpu, "_PLAIN_CALLS", np.inf)
    torch.testing.assert_close(replayed, trained(), atol=1e-3, rtol=0)


@needs_gpu
def test_a_model_from_one_label_is_trained_and_held_as_on_the_cpu():
    label = alxas.shipped_labels("test", "O")[-1]
    site = alxas.Site(alxas.distort(label.site.atoms, 0.03, np.random.default_rng(0)), label.site.index)
    predictions, slopes = [], []
    for name in ("cpu", "cuda"):
        model = alxas.new_model("scattering", "O", device=name)
        model.fit([label], np.random.default_rng(0))
        predictions.append(model.predict([site]))
        held = model.hold(site)
        vectors = torch.from_numpy(held.cluster.vectors)
        slopes.append(held.slopes(vectors, model.energy, vectors[None])[1].cpu())
    assert_agree(*predictions)
    assert (slopes[1] - slopes[0]).norm() < 0.02 * slopes[0].norm()


@needs_gpu
@pytest.mark.parametrize("rattle", [0.0, 0.05], ids=["symmetric", "disordered"])
def test_a_crystals_derivatives_are_the_cpus(library, rattle):
    atoms = bulk("C", cubic=True)
    atoms.rattle(rattle)
    vectors = torch.tensor(cluster_around(alxas.Site(atoms, 0), 4.0).vectors[None], dtype=torch.float32)
    potentials = torch.ones(vectors.shape[:2], dtype=torch.long)
    cluster = Cluster(vectors, potentials, 3 * potentials, torch.full((1, 47, 47), 0.005))
    solved = []
    for name in ("cpu", "cuda"):
        inputs = inputs_of(library[:1], mesh_of(library[0], device=name))
        moved = replace(cluster, **{field: tensor.to(name) for field, tensor in vars(cluster).items()})
        solved.append(xanes(inputs, moved, derivatives=True))
    for field in ("chi", "by_t", "by_vectors", "by_sigma2"):
        expected, found = (getattr(one, field).cpu() for one in solved)
        assert (found - expected).norm() < 3e-3 * expected.norm()
