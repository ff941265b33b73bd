"""The `pys2s` command."""
