"""A site's part in a run: it verifies each total, and answers the query that it then arrives at."""

from typing import Any

import numpy as np

from fedsurv.errors import InputError
from fedsurv.privacy import tags
from fedsurv.privacy.masks import mask
from fedsurv.privacy.pairwise import PairwiseSecrets
from fedsurv.privacy.small_numbers import Limits
from fedsurv.protocol.messages import Hello, Share, Total
from fedsurv.protocol.query import ImpossibleTotal
from fedsurv.protocol.refusals import Refusal, Refused
from fedsurv.protocol.replica import Replica
from fedsurv.protocol.site import Site
from fedsurv.protocol.step import ZERO
from fedsurv.version import __version__

Reply = tuple[Hello | Share, bytes]


class Participant:
    def __init__(self, replica: Replica[Any], secrets: PairwiseSecrets) -> None:
        self.replica = replica
        self._secrets = secrets
        self._places = {name: place for place, name in enumerate(replica.sites)}
        self._tag_key = b""

    def verify(self, total: Total) -> None:
        """Of the step that is due. It reads no patient."""
        replica = self.replica
        try:
            if not replica.number:
                welcome = replica.welcome(total)
                sealed = welcome.tag_keys[self._places[self._secrets.name]]
                self._tag_key = tags.open_key(self._secrets, welcome.dealer, sealed, replica.transcript)
                return
            if not replica.step:
                raise ValueError("the analysis has ended")
            parts = replica.step.take_apart(total.content, replica.contributors(total))
            own = ((self._places[name], figures) for name, figures in parts.own.items())
            if self._tagger().tag(parts.sums, own) != tags.read_tag(parts.tag):
                raise ValueError("its tag is wrong")
        except ValueError as error:
            raise Refused(Refusal.UNVERIFIED) from error

    def advance(self, total: Total) -> None:
        """By a total that has just been verified."""
        try:
            self.replica.advance(total)
        except InputError as error:
            raise Refused(Refusal.STOPPED) from error
        except ImpossibleTotal as error:  # an honest adder would have stopped at this total
            raise Refused(Refusal.IMPOSSIBLE) from error

    def reply(self, site: Site) -> Reply:
        replica = self.replica
        if not replica.number:
            return self._hello(site), b""
        if not replica.step:
            return Share(queries=[], masked=False), b""  # to the word that the run has ended
        told = replica.run.site_limits.get(site.name, replica.run.limits)
        if Limits.strictest([told, site.limits]) != told:
            raise Refused(Refusal.POLICY)
        try:
            sums, own = replica.step.compute(site)
        except OverflowError as error:
            raise Refused(Refusal.OVERFLOW) from error
        tag = self._tagger().tag(sums, [(self._places[site.name], own)])
        added = np.concatenate([sums, tags.tag_digits(tag), ZERO])
        if replica.masked:
            # Sites that were given different totals get masks that do not cancel.
            added = mask(added, self._secrets, replica.transcript)
        return Share(queries=replica.step.kinds, masked=replica.masked), added.tobytes() + own.tobytes()

    def _hello(self, site: Site) -> Hello:
        """The first site that answers is the dealer. Where sites may be absent, that can be any."""
        deals = self.replica.may_lose_sites or self._secrets.name == self.replica.sites[0]
        keys = tags.deal_key(self._secrets, self.replica.transcript) if deals else []
        earlier = tuple(site.history.earlier_runs())
        return Hello(release=__version__, tag_keys=keys, limits=site.limits, earlier=earlier)

    def _tagger(self) -> tags.Tagger:
        return tags.Tagger(self._tag_key, self.replica.transcript, len(self._places))
