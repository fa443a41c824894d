dist_check_SCRIPTS += tests/guest/suite tests/guest/renew tests/guest/bench
