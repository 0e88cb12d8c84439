"""The baselines of ``mtc/UplinkGrantOnline-v0``."""
