/* The commands of sentinel-sim; each is a command_fn. They exit with 0 if all passed, 1 if
 * something failed, and 2 if they could not run. */
#pragma once

int command_run(int argc, char **argv);
int command_explore(int argc, char **argv);
int command_gossip(int argc, char **argv);
