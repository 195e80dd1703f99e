from harness import PYTHON, run, same


def test_a_name():
    for name in ("Grace", "jean luc"):
        same(run(*PYTHON, "greet.py", name), f"Hello, {name}!\n", f"greet.py {name!r}")


def test_no_name():
    same(run(*PYTHON, "greet.py"), "Hello, world!\n", "greet.py")
