import numpy as np
from PIL import Image

from examples import volume


def test_the_ball_comes_out_round_and_is_drawn(tmp_path):
    ball = volume.main(["--output", str(tmp_path / "volume.png")])[0] > 0.5
    inside = np.argwhere(ball) + 0.5
    np.testing.assert_allclose(len(inside), 4 / 3 * np.pi * 14**3, rtol=0.03)
    np.testing.assert_allclose(inside.mean(axis=0), 18, atol=0.1)
    np.testing.assert_allclose(inside.std(axis=0), 14 / np.sqrt(5), rtol=0.03)
    assert np.asarray(Image.open(tmp_path / "volume.png").convert("L")).std() > 30
