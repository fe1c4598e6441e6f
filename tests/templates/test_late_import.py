from tests.support.running import is_gpu, run_module


def test_xla_works_when_imported_after_a_function_has_run(device):
    output = run_module("tests.templates.late_import", device)
    assert output.strip() == f"[[3.0, 4.0, 6.0], [3.0, 2.0, 2.0]] {is_gpu(device)}"
