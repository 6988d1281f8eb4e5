/* The program's commands; each is a command_fn. */
#pragma once

int command_node(int argc, char **argv);
int command_check(int argc, char **argv);
int command_settle(int argc, char **argv);
int command_renew(int argc, char **argv);
int command_pause(int argc, char **argv);
int command_status(int argc, char **argv);
int command_forget(int argc, char **argv);
int command_worker(int argc, char **argv);
int command_export(int argc, char **argv);
