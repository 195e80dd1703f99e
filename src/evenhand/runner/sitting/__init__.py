"""One go at a run or an experiment: its slots, its relay and its folder."""
