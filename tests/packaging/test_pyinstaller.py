"""A PyInstaller application keeps its native kernels."""

import shutil
import sys

import pytest

from tests.packaging.test_install import ROOT, run

APPLICATION = """
import tensorflow as tf
import tensorflow_roi_pooling as roi
import tensorflow_time_two

def pool(x):
    doubled = tensorflow_time_two.time_two(x)
    return roi.roi_pooling(doubled, [[0.0, 0, 0, 2, 1]], 1, implementation="native")

assert callable(roi.export_model)  # Imported on first use.
y = tf.function(pool, jit_compile=True, autograph=False)(tf.reshape(tf.range(16.0), [1, 4, 4, 1]))
print(roi.build_info()["binding"], tensorflow_time_two.LIBRARY.binding, y.numpy().item())
"""


@pytest.mark.slow
def test_an_application_runs_the_native_kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_OP_KIT_NO_COMPILE", "1")
    (tmp_path / "app.py").write_text(APPLICATION)
    run(sys.executable, "-m", "PyInstaller", "--paths", ROOT, "app.py", directory=tmp_path)
    output = run(tmp_path / "dist/app/app", directory=tmp_path)
    collected = {path.parts[-3] for path in tmp_path.glob("dist/app/*/tensorflow_*/lib/*.so")}
    shutil.rmtree(tmp_path / "dist")  # Over a gigabyte, and pytest keeps its directories.
    assert output.split() == ["bundled", "bundled", "12.0"]
    assert collected == {"tensorflow_roi_pooling", "tensorflow_time_two"}
