"""Finds what is wrong with an installation. It needs no gateway, and calls no model or chat service."""

from madang.findings import Finding
from madang.ops.doctor.report import DoctorReport, examine, treat

__all__ = ["DoctorReport", "Finding", "examine", "treat"]
