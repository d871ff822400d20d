"""Each data set, its split and its knowledge, defined once. A test split is fixed, and tuning never sees it."""
