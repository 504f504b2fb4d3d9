// A kernel with a copy of its arguments, as the device holds it between launch and run.
struct Extent { unsigned x, y, z; };

struct Work {
    unsigned shared_bytes;
    virtual ~Work() {}
    virtual void call() = 0;
    virtual void run(Extent grid, Extent block) = 0;
};
