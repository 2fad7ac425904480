"""The values that go in and come out. Building one validates it, so the code behind them trusts them."""
