import numpy as np
from PIL import Image

from examples import rotated
from tests.support import rotated_oracle


def test_each_boat_is_kept_once_and_pooled_with_its_bow_to_the_right(tmp_path):
    kept, crops = rotated.main(["--output", str(tmp_path / "rotated.png")])
    matches = rotated_oracle.iou(kept[:, None], rotated.BOATS) > 0.75
    assert matches.sum(0).tolist() == matches.sum(1).tolist() == [1] * len(rotated.BOATS)
    stern, bow = crops[:, 10:14, 20:28].mean((1, 2)), crops[:, 10:14, 68:76].mean((1, 2))
    np.testing.assert_allclose([stern + 0.125, bow - 0.125], 0.7, atol=0.03)
    assert np.asarray(Image.open(tmp_path / "rotated.png").convert("L")).std() > 30
