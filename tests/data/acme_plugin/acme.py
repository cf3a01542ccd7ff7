"""A made-up vendor, whose driver keeps a directory for each GPU, named by its PCI address."""

from pathlib import Path

from otel_dra.allocation.vendors import PCI_FORM, Vendor
from otel_dra.model.batch import Point
from otel_dra.model.metric import Metric
from otel_dra.model.readings import GpuReading, Readings
from otel_dra.model.settings import Settings
from otel_dra.model.subjects import Device

ACME = Vendor(name="acme", drivers=("gpu.acme.example",), resources=("acme.example/gpu",), forms=(PCI_FORM,))
LOAD = Metric("acme.gpu.load", "gauge", "1", "The fraction of the time for which the GPU was busy.")


class AcmeReceiver:
    """Reads Acme's GPUs."""

    kinds = ("gpu",)

    class Config(Settings, frozen=True):
        directory: str = "/sys/bus/pci/drivers/acme"

    def __init__(self, config, context):
        self._directory = Path(config.directory)

    def read(self, snapshot):
        gpus, points = [], []
        for index, card in enumerate(sorted(self._directory.glob("*:*"))):
            serial = (card / "serial").read_text().strip()
            device = Device(id=serial, model="Z1", index=index, vendor="acme", pci_address=card.name)
            try:
                busy = int((card / "busy_percent").read_text()) / 100
            except OSError:
                gpus.append(GpuReading(device))
            else:
                gpus.append(GpuReading(device, busy=busy))
                points.append(Point(LOAD, busy, attributes=device.attributes, subject=device))
        return Readings(gpus=gpus, points=points)
