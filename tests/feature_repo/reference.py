"""The rules for logins, joins and credits as plain loops over all events, to hold the fast paths against."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from slatewise import state as limits
from slatewise import trail
from slatewise.clock import MINUTE
from slatewise.events import Action, Answer, Click, Identify, Impression, UserRecord
from slatewise.slate import merge
from slatewise.state import PastAction, UserState


class Reference:
    def __init__(self, events, settings):
        self.window, self.goal_window = settings.window, settings.goal_window
        events = list({repr(event): event for event in events}.values())
        self.logins = [event for event in events if isinstance(event, Identify)]
        self.owned = defaultdict(list)
        for event in events:
            if not isinstance(event, Identify):
                self.owned[self.owner(event.user_id, event.timestamp)].append(event)

    def owner(self, name, timestamp):
        links = sorted((one.timestamp, one.user_id) for one in self.logins if one.anonymous_id == name)
        if not links or any(one.user_id == name for one in self.logins):
            return name
        return max(link for link in links if link[0] <= max(timestamp, links[0][0]))[1]

    def lists(self, person):
        """Each list with its clicks, those clicks, and the list that each click with no name joined."""
        by_list = defaultdict(list)
        for event in self.owned[person]:
            if isinstance(event, Impression | Click):
                by_list[event.impression_id].append(event)
        joined = {}
        for action in self.owned[person]:
            if isinstance(action, Action) and action.action == "click":
                holding = []
                for key, events in by_list.items():
                    shown = [one for one in events if isinstance(one, Impression)]
                    times = [one.timestamp for one in shown if action.item_id in one.items]
                    if times and 0 <= action.timestamp - min(times) <= self.window:
                        holding.append((min(one.timestamp for one in shown), key))
                if holding:
                    key = joined[action] = max(holding)[1]
                    by_list[key].append(Click("", key, action.timestamp, action.item_id, action.revenue))
        clicks = [one for events in by_list.values() for one in events if isinstance(one, Click)]
        return {key: merge(None, events) for key, events in by_list.items()}, clicks, joined

    def state(self, person):
        slates, _, joined = self.lists(person)
        state, actions = UserState(), defaultdict(set)
        for slate in slates.values():
            state.put([slate], self.window)
        for one in self.owned[person]:
            if isinstance(one, UserRecord):
                state.record(one)
            elif isinstance(one, Action):
                named = joined.get(one, one.impression_id)
                actions[one.action].add((one.timestamp, one.item_id, one.revenue, one.event_id, named))
        while sum(map(len, actions.values())) > limits.MAX_ACTIONS:
            longest = max(map(len, actions.values()))
            _, name = min((min(own)[:4], name) for name, own in actions.items() if len(own) == longest)
            actions[name].remove(oldest := min(actions[name]))
            state.trails = trail.extended(state.trails, name, [(oldest[0], [oldest[1]])])
        state.actions = {
            name: [PastAction(at, item, named, paid, key) for at, item, paid, key, named in sorted(own)]
            for name, own in actions.items()
            if own
        }
        return state

    def states(self):
        states = {person: self.state(person) for person in self.owned}
        return {person: state for person, state in states.items() if state != UserState()}

    def slates(self):
        """For each displayed list: its owner, the id and time of its request, the list and its credits."""
        for person, events in self.owned.items():
            slates, clicks, _ = self.lists(person)
            counted = [
                (max(click.timestamp, slate.timestamp), slate.impression_id, click.item_id)
                for click in clicks
                if click.item_id in (slate := slates[click.impression_id]).items
                and click.timestamp - slate.time_shown(click.item_id) <= self.window
            ]
            credits = defaultdict(set)
            for one in events:
                if isinstance(one, Action) and one.action != "click":
                    earlier = [
                        (at, key)
                        for at, key, item in counted
                        if item == one.item_id and 0 <= one.timestamp - at <= self.goal_window
                    ]
                    credits[one.impression_id or max(earlier, default=(0, ""))[1]].add(
                        replace(one, user_id="")
                    )
            for key, slate in slates.items():
                if slate.items:
                    own = [
                        one
                        for one in events
                        if type(one) in (Answer, Impression) and one.impression_id == key
                    ]
                    first = min(own, key=lambda one: (type(one) is Impression, one.timestamp, one.user_id))
                    credited = {one for one in credits[key] if one.item_id in slate.items}
                    yield person, first.user_id, min(one.timestamp for one in own), slate, credited

    def counts(self):
        displays, clicks = Counter(), Counter()
        for _, _, _, slate, _ in self.slates():
            times = dict(
                zip(slate.items, slate.shown_at or [slate.timestamp] * len(slate.items), strict=True)
            )
            displays.update((item, at - at % MINUTE) for item, at in times.items())
            for item, at in slate.joined(self.window).items():
                clicks[item, max(at, times[item]) // MINUTE * MINUTE] += 1
        return sorted((*key, displays[key], clicks[key]) for key in displays | clicks)

    def action_counts(self):
        counts = Counter(
            (one.item_id, one.timestamp - one.timestamp % MINUTE, one.action)
            for events in self.owned.values()
            for one in events
            if isinstance(one, Action) and one.action != "click"
        )
        return sorted((*key, count) for key, count in counts.items())
