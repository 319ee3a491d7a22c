"""One conformance suite for each extension point. Each function raises AssertionError on a violation.

The built-in implementations run these suites, and a plug-in's tests can too. Give them a small model.
"""
