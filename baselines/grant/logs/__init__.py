"""Prediction on a recorded packet log: what ``mtc predict`` runs."""
