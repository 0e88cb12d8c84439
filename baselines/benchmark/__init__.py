"""``mtc benchmark``: one learner on a fixed, versioned suite of tasks, summarised by one normalised score."""
