"""Every feature through every interface, beside the best alternative: `make bench`."""
