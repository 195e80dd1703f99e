from sums import add


def test_add():
    assert add("0.1", "0.2") == "0.3"
