from cachebill.ledger.leases import Lease


def test_holders_see_each_other_until_a_lease_is_given_up_or_lapses(ledger):
    one, two, lapsed, dead = Lease("a", 60), Lease("a", 60), Lease("a", -1), Lease("a", -4000)
    for lease, value in ((one, "1 x"), (two, "2"), (lapsed, "3"), (dead, "4"), (Lease("ab", 60), "5")):
        lease.write(ledger, value)
    assert (one.others(ledger), two.others(ledger)) == (["2"], ["1 x"])
    two.write(ledger, "")
    assert one.others(ledger) == []
    assert len(ledger.notes("lease:a:")) == 2
