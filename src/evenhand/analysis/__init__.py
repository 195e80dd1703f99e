"""What evidence comes to: scores, intervals, comparisons, forecasts and trajectories; import and export."""
