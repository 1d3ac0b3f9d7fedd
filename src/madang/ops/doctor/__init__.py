"""Finds what is wrong with an installation. It needs no gateway, and calls no model or chat service."""

from madang.ops.doctor.report import DoctorReport, examine, treat

__all__ = ["DoctorReport", "examine", "treat"]
