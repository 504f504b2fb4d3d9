"""A stand-in for a device whose speed and noise a test dictates."""

from random import Random

from tuner.backends.base import Sample


class ScriptedDevice:
    """`slowness` maps the device's clock to a factor on every kernel's time."""

    def __init__(self, seed=0, noise=0.0, slowness=lambda now: 1.0, cpu_share=1.0):
        self.now = 0.0
        self.batches = []
        self._rng = Random(seed)
        self._noise = noise
        self._slowness = slowness
        self._cpu_share = cpu_share

    def clock(self):
        return self.now

    def kernel(self, launch_s):
        def sample(launches):
            jitter = 1 + self._noise * self._rng.paretovariate(2) * self._rng.random()
            seconds = launches * launch_s * self._slowness(self.now) * jitter
            self.now += seconds
            self.batches.append((launch_s, launches))
            return Sample(seconds, launches, seconds * self._cpu_share)

        return sample
