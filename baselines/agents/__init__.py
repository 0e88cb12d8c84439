"""Agents: the environments that they train on, their settings, training and storage."""
