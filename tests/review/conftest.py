from contextlib import ExitStack

import pytest

from tests.support.review import ReviewSession, Tenant


@pytest.fixture
def tenant(up):
    return Tenant(up)


@pytest.fixture
def sign_in(up, tenant):
    """Return a function that signs in a new moderator of `tenant`, and of any further owners."""
    with ExitStack() as stack:

        def create_session(name="alice", *other_owners):
            session = ReviewSession(up, tenant.create_moderator_key(name, *other_owners))
            stack.callback(session.close)
            return session

        yield create_session
