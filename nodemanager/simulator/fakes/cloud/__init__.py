"""A model of a cloud, with faults that can be switched on."""
