from support.oncall import backend  # noqa: F401 (fixture)
