bulkhead_test(shared_test LABEL unit DEPS api control priority ring subprocess systemd_sockets
                                          test_support)
