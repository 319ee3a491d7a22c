"""Distillation, with the original as the teacher and the variant as the student."""
