"""A plug-in for Parefront. Install it, and its four entry points work in every command."""
