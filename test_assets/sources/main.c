int work(int first);

int main(int argc, char **argv) {
    (void)argv;
    return work(argc);
}
