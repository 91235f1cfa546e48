"""The unit files. They ship in the wheel, for `longwatch service install`."""
