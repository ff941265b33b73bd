"""Times a model beside PyTorch and other engines, for `pys2s bench` and `pys2s.compare`."""
