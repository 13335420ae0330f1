"""CI runs on one thread, and users on several."""

import numpy as np
import pytest
import torch
from conftest import stand_in_label, waters
from threadpoolctl import threadpool_info, threadpool_limits

import alxas


@pytest.mark.parametrize(("recipe", "count"), [("scattering", 7), ("direct", 131)])
def test_several_threads_predict_what_one_does(recipe, count):
    model, sites = alxas.load_model(recipe, "O", "cpu"), waters(count)
    predictions = []
    for threads in (1, 3):
        with threadpool_limits(threads):
            assert torch.get_num_threads() == threads
            predictions.append(model.predict(sites))
    one, several = predictions
    np.testing.assert_allclose(several.mu, one.mu, atol=1e-3)
    np.testing.assert_allclose(several.sigma, one.sigma, rtol=0.02, atol=1e-4)


def test_a_fit_keeps_numpy_to_one_thread_and_then_gives_the_others_back():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["prefix"] == "libscipy_openblas"}

    def descriptor(sites):
        during.update(threads())
        return np.array([site.atoms.get_all_distances().ravel() for site in sites])

    if not threads():
        pytest.skip("this NumPy has no OpenBLAS of its own")
    model, during = alxas.new_model("ridge", "O", {"features": 16}), set()
    model.custom_descriptor = descriptor
    with threadpool_limits(3):
        model.fit([stand_in_label(site) for site in waters(12)], np.random.default_rng(0))
        assert (during, threads()) == ({1}, {3})
