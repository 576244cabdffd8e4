"""Brings staged packages' audits up to date before they are promoted."""

from pipeline.audit import RULES_VERSION
from pipeline.base.cache import cache_dir
from pipeline.base.events import Emit
from pipeline.base.platforms import this_platform
from pipeline.channels.contents import Contents
from pipeline.channels.layout import STAGING
from pipeline.config.project import Project
from pipeline.records.state import State
from pipeline.release.protocol import Channel


def audit_outdated(channel: Channel, project: Project | None, emit: Emit) -> None:
    """Audit those of this platform that only older rules have seen. The gate then judges the results."""
    contents = Contents(channel.files)
    listed = contents.packages(STAGING, (this_platform(), "noarch"))
    states = map(State, filter(None, (contents.stored(each.subdir, each.filename) for each in listed)))
    if outdated := [state.record for state in states if not state.audited_under(RULES_VERSION)]:
        from pipeline.records.store import Store
        from pipeline.testing.holders import ChannelHolder
        from pipeline.testing.run import Tester
        from pipeline.testing.selection import Selected, builds_of

        holder = ChannelHolder(channel, STAGING, store := Store())
        tester = Tester(holder, store, project, cache_dir("logs"), emit)
        tester.run(Selected(builds_of(outdated)), lambda _: None, workers=1)
