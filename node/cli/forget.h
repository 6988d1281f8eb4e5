/* sentinel forget NAME; a command_fn. */
#pragma once

int command_forget(int argc, char **argv);
