"""One shape of one submission, as this device would take it up."""

from dataclasses import dataclass

from fleet.agent.crowds import arena_of
from fleet.field.records import Subject, Submission
from tuner.backends.base import Device
from tuner.core.config import Shape, digest_of, key_of


@dataclass(frozen=True)
class Work:
    """Until the toolchain is known there is no search, so `subject` has a stand-by key."""

    submission: Submission
    subject: Subject
    key: str
    arena: str
    device: Device

    @property
    def shape(self) -> Shape:
        return self.subject.shape


def work_of(submission: Submission, shape: Shape, device: Device) -> Work:
    kernel, cores = submission.kernels[device.backend], device.size
    key = digest_of(kernel, shape, device.name, cores)
    subject = Subject(key, submission.name, device.backend, kernel, shape, device.name, cores)
    return Work(submission, subject, key_of([submission.run, shape]), arena_of(subject), device)
