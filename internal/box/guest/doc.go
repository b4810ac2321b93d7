// Package guest is the first process of a box. It serves the gateway's link: processes, jobs, files and sockets.
//
// It must outlast whatever runs in the box, so it needs nothing from the image and no free disk, catches every
// signal that it can, and makes its threads before the box can run out of process ids.
package guest
