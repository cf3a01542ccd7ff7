"""From a vendor's names to its GPUs: a table with a row for each vendor or sharing scheme.

A plugin adds a row through the entry point `otel_dra.vendors`.
"""

from otel_dra.allocation.vendors.row import PCI_FORM, Claimed, Form, Found, Vendor, by_id, by_pci_address
from otel_dra.allocation.vendors.table import BUILT_IN, Vendors, installed

__all__ = [
    "BUILT_IN",
    "PCI_FORM",
    "Claimed",
    "Form",
    "Found",
    "Vendor",
    "Vendors",
    "by_id",
    "by_pci_address",
    "installed",
]
