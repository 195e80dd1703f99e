"""Forecasts: what a run or an experiment may cost, and what it could tell, before it is made."""
