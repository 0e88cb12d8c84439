"""Experiments, in one direction: `config` → `plan` → `jobs` → `results`. Only the command imports `report`."""
