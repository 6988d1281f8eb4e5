/* Runs a fuzz target on every file in the given folders, for builds without libFuzzer. */
#include <ftw.h>
#include <stdio.h>

#include "base/mem.h"
#include "tests/fuzz/fuzz.h"

enum { FOLDERS_OPEN_MAX = 4 };

static size_t replayed;

/* Not file_read(), which some targets replace. */
static int replay(const char *path, const struct stat *status, int type)
{
    if (type != FTW_F)
        return 0;
    puts(path);
    (void)fflush(stdout);
    size_t size = (size_t)status->st_size;
    uint8_t *input = mem_alloc(size + 1);
    FILE *file = fopen(path, "rb");
    bool is_read = file && fread(input, 1, size, file) == size;
    if (file)
        (void)fclose(file);
    if (is_read)
        LLVMFuzzerTestOneInput(input, size);
    free(input);
    replayed++;
    return is_read ? 0 : -1;
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        replayed = 0;
        if (ftw(argv[i], replay, FOLDERS_OPEN_MAX) != 0 || !replayed) {
            (void)fprintf(stderr, "cannot read any input from %s\n", argv[i]);
            return EXIT_FAILURE;
        }
    }
    return EXIT_SUCCESS;
}
