"""CI runs on one thread, and users on several."""

import numpy as np
import pytest
import torch
from conftest import waters
from threadpoolctl import threadpool_limits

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
