"""A runner that answers from a script, for testing the sweep's decisions on invented times."""

from concurrent.futures import Future

from workbench.tuning.measure import sampling
from workbench.tuning.measure.jobs import BASELINE, failure


class Script:
    """`first` and `retime` map a config to its time, its samples, a failing status, or None for no answer."""

    def __init__(self, monkeypatch):
        self.first = lambda config: 100.0 + config.get("V", 0)
        self.retime = lambda config: self.first(config)
        self.baseline_us = 50.0
        self.watts = lambda config: 300.0  # for an objective that reads energy
        self.jobs = []
        self.leaders_us = []  # as each job was submitted
        monkeypatch.setattr("workbench.tuning.sweep.LocalRunner", lambda device: _Runner(self, device))

    def measured(self, knob="V"):
        """What has been run outside re-timings since this was last called."""
        jobs, self.jobs = self.jobs, []
        return [
            c.config[knob]
            for job in jobs
            if not job.is_retiming
            for c in job.candidates
            if c.builder != BASELINE
        ]

    def retimings(self):
        return [[c.config.get("V") for c in job.candidates] for job in self.jobs if job.is_retiming]


class _Runner:
    width = 2

    def __init__(self, script, device):
        self._script, self.device = script, device

    def submit(self, assignment, job):
        script, future = self._script, Future()
        script.jobs.append(job)
        script.leaders_us.append(assignment.leader.value)
        ask, how = (script.retime, "final") if job.is_retiming else (script.first, "stable")
        answers = [script.baseline_us if c.builder == BASELINE else ask(c.config) for c in job.candidates]
        if failed := [answer for answer in answers if isinstance(answer, str)]:
            future.set_result([failure(failed[0], "as scripted")])
        elif None not in answers:
            samples = (answer if isinstance(answer, list) else [answer] * 7 for answer in answers)
            outcomes = [{"status": "ok", **sampling.summarise(each, how)} for each in samples]
            for candidate, outcome in zip(job.candidates, outcomes, strict=True):
                if assignment.objective.reads_energy:
                    watts = script.watts(candidate.config)
                    outcome |= {
                        "power_w": watts,
                        "energy_j": watts * outcome["time_us"] / 1e6,
                        "energy_error": 0.02,
                    }
            future.set_result(outcomes)
        return future

    def close(self):
        pass
