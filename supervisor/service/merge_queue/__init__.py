"""The merge queue, through which all work lands, and sessions that wait for others."""
